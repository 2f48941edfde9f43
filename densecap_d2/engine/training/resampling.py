import logging
from pathlib import Path

from detectron2.engine import HookBase

from ...modeling.etdc.dvfh import Resampler
from ...modeling.word_embedding import WordEmbedding
from ...text import FIRST_WORD
from ...visualization import plot_word_histogram

logger = logging.getLogger(__name__)

_PATIENCE = 200  # steps after the warm-up


class WatchResampling(HookBase):
    """Warns if DVFH never fires, and at the end plots what it did to the word histogram."""

    def __init__(self, resampler: Resampler, embedding: WordEmbedding, picture: Path) -> None:
        self._resampler = resampler
        self._embedding = embedding
        self._picture = picture

    def after_step(self) -> None:
        done, resampler = self.trainer.iter + 1, self._resampler
        if done not in (resampler.warmup_steps + _PATIENCE, self.trainer.max_iter):
            return
        _, captions, replaced = resampler.tally.tolist()
        if replaced:
            logger.info("DVFH has replaced %.1f%% of the regions.", 100 * replaced / captions)
        else:
            logger.warning(
                "DVFH is on but has replaced no region in %d steps. No detected class counts as "
                "rare: see MODEL.DVFH.RULE, QUANTILE, MIN_CONFIDENCE and WARMUP_ITERS.",
                done,
            )
        if done == self.trainer.max_iter:
            words = self._embedding.vocabulary.words
            used = slice(FIRST_WORD, FIRST_WORD + len(words))
            before, after = resampler.before[used].tolist(), resampler.after[used].tolist()
            plot_word_histogram(words, before, after).savefig(self._picture)
