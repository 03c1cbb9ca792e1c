"""Before neural networks and beside them: count models and static word vectors."""
