"""Graph records from a `Decoder`, or from Avro files in the graph record schema."""
