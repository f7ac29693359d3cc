"""What several causes work out from the facts."""
