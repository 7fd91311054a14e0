"""Decoders turn each record of a source into nodes and edges."""

from arrowgraph.decoders.base import Decoder
from arrowgraph.decoders.edge_list import EdgeListDecoder
from arrowgraph.decoders.json_lines import JsonDecoder
from arrowgraph.decoders.tsv import TsvDecoder
from arrowgraph.decoders.versioned import VersionedFeature

__all__ = ["Decoder", "EdgeListDecoder", "JsonDecoder", "TsvDecoder", "VersionedFeature"]
