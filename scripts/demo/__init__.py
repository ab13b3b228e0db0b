"""./run demo."""
