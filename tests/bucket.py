"""Cloud Storage on loopback: the part of its JSON API that gcsfs and tensorstore use."""

import email
import itertools
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


class Bucket(ThreadingHTTPServer):
    """It is named `box`. `objects` holds each name's generation and bytes."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects, self.uploads, self.reads = {}, {}, []
        self.numbers, self.turn = itertools.count(1), threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *arguments):
        if not isinstance(
            sys.exception(), ConnectionError
        ):  # clients drop what they no longer need
            super().handle_error(*arguments)

    def environment(self):
        """Every client comes here, and none looks for credentials or a cloud."""
        return {
            "STORAGE_EMULATOR_HOST": self.url,
            "FSSPEC_GCS": json.dumps({"token": "anon"}),
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "TENSORSTORE_GCS_HTTP_URL": self.url,
            "TENSORSTORE_GCS_HTTP_VERSION": "1.1",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            "GOOGLE_APPLICATION_CREDENTIALS": "/no/such/file",
            "NO_GCE_CHECK": "true",
        }

    def put(self, name, data):
        self.objects[name] = next(self.numbers), data
        return self.describe(name)

    def describe(self, name):
        generation, data = self.objects[name]
        fields = {"name": name, "bucket": "box", "size": len(data), "generation": generation}
        times = dict.fromkeys(["updated", "timeCreated"], "2020-01-01T00:00:00.000Z")
        return {"kind": "storage#object", **times} | {k: str(v) for k, v in fields.items()}


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def answer(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
        bucket, name = re.search(r"/b/([^/]+)(?:/o(?:/(.*))?)?", url.path).groups()
        query = dict(parse_qsl(url.query))
        with self.server.turn:
            if bucket != "box":
                result = 404, {}
            elif self.command in ("POST", "PUT"):
                result = self.upload(query, body)
            elif name:
                result = self.one(unquote(name), query)
            else:
                result = 200, self.list(query) if "/o" in url.path else {"name": "box"}
        status, data, headers = (*result, {})[:3]
        if status >= 400:
            data = {"error": {"code": status, "message": "Not Found" if status == 404 else "No"}}
        if isinstance(data, dict):
            data, headers = (
                json.dumps(data).encode(),
                headers | {"Content-Type": "application/json"},
            )
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def refusal(self, name, query):
        generation = str(self.server.objects.get(name, [0])[0])
        if query.get("ifGenerationMatch", generation) != generation:
            return 412, b""
        return (304, b"") if query.get("ifGenerationNotMatch") == generation else None

    def one(self, name, query):
        if name not in self.server.objects:
            return 404, b""
        if refusal := self.refusal(name, query):
            return refusal
        if self.command == "DELETE":
            del self.server.objects[name]
            return 204, b""
        if query.get("alt") != "media":
            return 200, self.server.describe(name)
        self.server.reads.append(name)
        generation, data = self.server.objects[name]
        headers = {"x-goog-generation": generation}
        if not (span := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")):
            return 200, data, headers
        start = int(span[1]) if span[1] else max(0, len(data) - int(span[2]))
        part = data[start : int(span[2]) + 1 if span[1] and span[2] else None]
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(data)}"
        return (206, part, headers) if part else (416, b"")

    def list(self, query):
        prefix, items, folders = query.get("prefix", ""), [], set()
        for name in sorted(name for name in self.server.objects if name.startswith(prefix)):
            folder, slash, _ = name.removeprefix(prefix).partition("/")
            if slash and query.get("delimiter"):
                folders.add(f"{prefix}{folder}/")
            elif query.get("startOffset", "") <= name < query.get("endOffset", "\U0010ffff"):
                items.append(self.server.describe(name))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}

    def upload(self, query, body):
        uploads, name = self.server.uploads, query.get("name")
        if "upload_id" in query:
            name, body = (upload := uploads[query["upload_id"]])[0], upload[1] + body
            if self.headers["Content-Range"].endswith("/*"):
                upload[1] = body
                return 308, b"", {"Range": f"bytes=0-{len(body) - 1}"}
        elif query["uploadType"] == "resumable":
            uploads[number := str(next(self.server.numbers))] = [json.loads(body)["name"], b""]
            place = f"{self.server.url}/upload/storage/v1/b/box/o?upload_id={number}"
            return 200, b"", {"Location": place}
        elif query["uploadType"] == "multipart":
            header = email.message_from_string(f"Content-Type: {self.headers['Content-Type']}")
            parts = re.split(rb"\r?\n?--" + re.escape(header.get_boundary().encode()), body)[1:3]
            fields, body = (re.split(rb"\r\n\r\n|\n\n", part, maxsplit=1)[1] for part in parts)
            name = json.loads(fields)["name"]
        return self.refusal(name, query) or (200, self.server.put(name, body))
