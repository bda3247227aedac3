"""The picture of a layer, tensor or model: diagram, then layout, then marks, then SVG or PNG."""
