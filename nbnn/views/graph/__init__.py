"""The picture of a layer, tensor or model: outline, then diagram, then layout, then marks, then SVG or PNG."""
