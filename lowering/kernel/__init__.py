"""What the skeletons of both platforms share, and the pass that calls them."""
