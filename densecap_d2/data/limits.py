"""How large an input may be. Each limit lies well above what real data sets hold."""

MAX_PIXELS = 250_000_000
MAX_REGIONS_AN_IMAGE = 5_000
MAX_CAPTION_CHARACTERS = 10_000
MAX_JSON_DEPTH = 100
MAX_COORDINATE = 1e12  # its square, an area, is still far from the largest float
