"""Vector factories for simulators whose conventions differ from those of Gymnasium."""
