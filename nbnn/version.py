"""The release. The build reads it from here."""

import time

__version__ = "0.2.0"

IMPORTED_AT = time.time()
"""Files of the package that are newer may not be the code that is running."""
