"""Step rules and algorithms for smooth objectives."""
