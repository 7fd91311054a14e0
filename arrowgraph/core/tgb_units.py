"""The time unit of each dataset of the Temporal Graph Benchmark and of TGB-Seq."""

from arrowgraph.timedelta import TimeDeltaDG

_IN_SECONDS = (
    *("tgbl-enron", "tgbl-uci", "tgbl-wiki", "tgbl-subreddit", "tgbl-lastfm"),
    *("tgbl-review", "tgbl-coin", "tgbl-mooc", "tgbl-flight", "tgbl-comment"),
    *("tgbn-genre", "tgbn-reddit", "tgbn-token"),
    *("thgl-software", "thgl-forum", "thgl-github", "thgl-myket"),
)

TGB_TIME_DELTAS = {
    **dict.fromkeys(_IN_SECONDS, TimeDeltaDG("s")),
    **dict.fromkeys(("tkgl-polecat", "tkgl-icews"), TimeDeltaDG("D")),
    **dict.fromkeys(("tgbn-trade", "tkgl-smallpedia", "tkgl-wikidata"), TimeDeltaDG("Y")),
}

TGB_SEQ_TIME_DELTAS = dict.fromkeys(
    ("ML-20M", "Taobao", "Yelp", "GoogleLocal", "Flickr", "Youtube", "Patent", "WikiLink"),
    TimeDeltaDG("s"),
)
