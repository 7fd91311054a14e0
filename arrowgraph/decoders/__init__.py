"""Decoders turn each record of a source into nodes and edges."""

from arrowgraph.decoders.base import Decoder, VersionedFeature
from arrowgraph.decoders.edge_list import EdgeListDecoder
from arrowgraph.decoders.json_lines import JsonDecoder
from arrowgraph.decoders.tsv import TsvDecoder

__all__ = ["Decoder", "EdgeListDecoder", "JsonDecoder", "TsvDecoder", "VersionedFeature"]
