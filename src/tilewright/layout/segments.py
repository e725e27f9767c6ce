"""The integer tables that compiled layout code passes around, and the names of their columns."""

SOURCE, START, STEP, TARGET, AT, COUNT = range(6)
"""A *segment*: COUNT elements, STEP apart from START on tile SOURCE, lie end to end from AT on TARGET.

START and AT count from the start of a tile's piece. SOURCE is NOWHERE for padding and fill values.
"""
NOWHERE = -1

REPEATS, START_STRIDE, AT_STRIDE = range(6, 9)
"""A *loop* is a segment that is repeated, with START and AT advancing by their strides."""

TILE, FIRST, LAST, PITCH, ORIGIN, EXTENT = 0, 1, 2, 3, 4, 8
"""A *piece* is what one tile holds: elements [FIRST, LAST) of each plane of a block, planes PITCH apart.

Four columns from ORIGIN and four from EXTENT give the block's box.
"""

LAYER, BATCH, ROW, COLUMN = range(4)
"""A layout's axes, and the first four rows of its table, which are cuts."""
SIZE, PARTS, UNIT, TILE_STRIDE = range(4)

ORDER, OWNERSHIP = 4, 5
"""The other two rows of a layout's table."""
PANEL, BAND, ALIGNED = range(3)
OWNERS, OWNER_STRIDE, SHARDED, FIRST_TILE = range(4)

GRAIN = 32
"""A slice of a sharded block is a multiple of this many elements, so that it is aligned in every format."""
