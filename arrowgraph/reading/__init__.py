"""Any source in, checked Arrow rows out."""
