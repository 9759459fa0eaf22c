"""The op table: one record for each primitive."""
