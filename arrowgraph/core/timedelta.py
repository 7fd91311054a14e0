"""The time unit of each dataset of the Temporal Graph Benchmark and of TGB-Seq."""

from arrowgraph.timedelta import TimeDeltaDG

__all__ = ["TGB_SEQ_TIME_DELTAS", "TGB_TIME_DELTAS", "TimeDeltaDG"]

_IN_SECONDS = (
    *("tgbl-enron", "tgbl-uci", "tgbl-wiki", "tgbl-subreddit", "tgbl-lastfm"),
    *("tgbl-review", "tgbl-coin", "tgbl-flight", "tgbl-comment"),
    *("tgbn-genre", "tgbn-reddit", "tgbn-token"),
    *("tkgl-polecat", "tkgl-icews"),  # whole days, but as Unix times
    *("thgl-software", "thgl-forum", "thgl-github", "thgl-myket"),
)
_IN_YEARS = ("tgbn-trade", "tkgl-smallpedia", "tkgl-wikidata", "tkgl-yago")


class _Units(dict[str, TimeDeltaDG]):
    """Lists the datasets that py-tgb has. Scripts may also look up tgbl-mooc, which it lacks."""

    def __missing__(self, name: str) -> TimeDeltaDG:
        if name != "tgbl-mooc":
            raise KeyError(name)
        return TimeDeltaDG("s")


TGB_TIME_DELTAS = _Units(
    dict.fromkeys(_IN_SECONDS, TimeDeltaDG("s")) | dict.fromkeys(_IN_YEARS, TimeDeltaDG("Y"))
)

TGB_SEQ_TIME_DELTAS = dict.fromkeys(
    ("ML-20M", "Taobao", "Yelp", "GoogleLocal", "Flickr", "Youtube", "Patent", "WikiLink"),
    TimeDeltaDG("s"),
)
