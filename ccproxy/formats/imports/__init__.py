"""Importers that stream other tools' captures as raw exchanges."""
