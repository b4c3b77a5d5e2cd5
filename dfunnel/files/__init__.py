"""Paths and URLs, folders, tables and names, whatever they hold."""
