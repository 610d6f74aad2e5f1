"""What `group_cov` takes: relations among some labelled levels."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from linbayes.models.types import Indices

if TYPE_CHECKING:
    from linbayes.models.related.among import Among


class Relations(ABC):
    #: Its name in a saved file; and what to tell a user who has a level that it lacks.
    kind: ClassVar[str]
    how_to_add: ClassVar[str]

    labels: Mapping[str, str]
    """Each one's `key`, and how it is written."""

    @abstractmethod
    def record(self, place: Indices) -> dict[str, Any]:
        """As plain values, where label number i is the level at `place`[i]."""

    @staticmethod
    @abstractmethod
    def among(record: dict[str, Any], size: int) -> "Among":
        """Of so many levels."""

    def _places(self, keys: Sequence[str]) -> Indices:
        """−1 for one that is no label's."""
        return pd.Index(list(self.labels)).get_indexer(pd.Index(list(keys)))
