"""The one name resolver. A pass over each statement's tree gives lineage and canonical text."""
