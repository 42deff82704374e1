"""File formats that several data sets share. Reading one never runs code from it."""
