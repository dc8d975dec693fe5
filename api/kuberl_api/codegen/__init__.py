"""Generates the CRD, the JSON Schema and the job reference from the job's types."""
