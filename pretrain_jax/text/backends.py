"""The three kinds of tokenizer, each built from its vocabulary."""

import warnings
from collections.abc import Mapping, Sequence

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

from pretrain_jax.errors import require


def wordpiece(vocab: Mapping[str, int], lowercase: bool) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.WordPiece(dict(vocab), unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    return backend


def byte_level(model: models.BPE, lowercase: bool = False) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(model)
    if lowercase:
        backend.normalizer = normalizers.Lowercase()
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return backend


def word_bpe(
    vocab: Mapping[str, int], merges: Sequence[tuple[str, str]], lowercase: bool
) -> tokenizers.Tokenizer:
    """XLM's, whose last pieces end in "</w>", or CTRL's, whose other pieces end in "@@"."""
    warnings.warn(
        "This vocabulary's own tokenizer runs only in Python. Ours cuts a few words otherwise.",
        stacklevel=1,
    )
    marks_inside = any(piece.endswith("@@") for piece in vocab)
    if marks_inside:
        vocab = {
            p[:-2] if p.endswith("@@") else p if p == "<unk>" else f"{p}</w>": n
            for p, n in vocab.items()
        }
    merges = [(a, b) for a, b in merges if {a, b, a + b} <= vocab.keys()]
    backend = tokenizers.Tokenizer(
        models.BPE(dict(vocab), merges, unk_token="<unk>", end_of_word_suffix="</w>")
    )
    backend.decoder = decoders.BPEDecoder("</w>")
    if marks_inside:
        backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    else:  # near to Moses' rules
        backend.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
        word = Regex(r"\d+(?:[.,]\d+)+|'?\w+(?:-\w+)*|\S")
        backend.pre_tokenizer = pre_tokenizers.Split(word, "removed", invert=True)
    return backend


def sentencepiece(serialized: bytes) -> tokenizers.Tokenizer:
    """Runs a sentencepiece model on the same engine as the rest, which gives offsets and export."""
    from sentencepiece import sentencepiece_model_pb2 as pb

    proto = pb.ModelProto.FromString(serialized)  # type: ignore[attr-defined]
    spec, rules, kinds = proto.trainer_spec, proto.normalizer_spec, proto.SentencePiece
    require(
        spec.model_type in (spec.UNIGRAM, spec.BPE)
        and spec.split_by_whitespace
        and not spec.treat_whitespace_as_suffix,
        "Only unigram and BPE sentencepiece models that split before spaces are supported.",
    )
    model: models.Model
    if spec.model_type == spec.UNIGRAM:
        scores = [(piece.piece, piece.score) for piece in proto.pieces]
        model = models.Unigram(scores, spec.unk_id, spec.byte_fallback)
    else:
        # Sentencepiece stores no merges: any two pieces that spell a third merge, in id order.
        vocab = {piece.piece: id_ for id_, piece in enumerate(proto.pieces)}
        splits = ((p[:n], p[n:]) for p in vocab for n in range(1, len(p)))
        merges = [(left, right) for left, right in splits if left in vocab and right in vocab]
        unknown = proto.pieces[spec.unk_id].piece
        model = models.BPE(
            vocab, merges, unk_token=unknown, fuse_unk=True, byte_fallback=spec.byte_fallback
        )

    backend = tokenizers.Tokenizer(model)
    steps: list[normalizers.Normalizer] = []
    if rules.precompiled_charsmap:
        steps.append(normalizers.Precompiled(rules.precompiled_charsmap))
    if rules.remove_extra_whitespaces:
        steps += [normalizers.Strip(), normalizers.Replace(Regex(r"\s+"), " ")]
    backend.normalizer = normalizers.Sequence(steps)
    prefix = "always" if rules.add_dummy_prefix else "never"
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=prefix)
    spaces = decoders.Metaspace(prepend_scheme=prefix)
    with_bytes = decoders.Sequence([decoders.ByteFallback(), spaces])
    backend.decoder = with_bytes if spec.byte_fallback else spaces
    backend.add_special_tokens(
        [p.piece for p in proto.pieces if p.type in (kinds.CONTROL, kinds.UNKNOWN)]
    )
    backend.add_tokens([p.piece for p in proto.pieces if p.type == kinds.USER_DEFINED])
    return backend
