"""Recordings: tables whose time runs down the rows."""
