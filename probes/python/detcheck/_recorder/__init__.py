"""Turns what an adapter reports into events. It knows no framework."""
