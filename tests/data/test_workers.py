import functools
import signal

import numpy as np
import pytest

from pretrain_jax.data import samplers
from pretrain_jax.data.mixing import MixedRows
from pretrain_jax.data.prepare import prepare
from pretrain_jax.data.rows import Rows
from pretrain_jax.data.sources import Source
from pretrain_jax.data.workers import Workers
from pretrain_jax.errors import RunError, UserError, require
from tests.support import small_tokenizer


@pytest.mark.slow
def test_workers_make_the_same_rows_pass_on_errors_and_end_with_their_owner(corpus_file):
    @functools.cache
    def end_id():
        return 3

    def sampler(draw):
        require(draw.part == "good", "A bad part.")
        return samplers.next_tokens(draw, end_id=end_id())

    text = prepare(Source.find(corpus_file), small_tokenizer()).train
    rows = MixedRows(lambda part, _: Rows(text, sampler, 16, 0, 0, part, 4), {"good": 99, "bad": 1})
    workers = Workers(rows, 2)
    for examples in ([0, 1, 2, 3], [5, 6, 7], [8]):
        np.testing.assert_equal(workers.batch(examples), rows.batch(examples))
        processes = workers._processes
        processes[0].send_signal(signal.SIGTERM)
    with pytest.raises(UserError, match="A bad part"):
        workers.batch(range(400))
    processes[1].kill()
    with pytest.raises(RunError, match="died"):
        workers.batch([0, 1])
    processes[0].stdin.close()  # as when the run is killed
    assert processes[0].wait(30) == 0
