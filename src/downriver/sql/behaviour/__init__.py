"""What a statement does, apart from where its data goes."""
