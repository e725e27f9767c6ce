"""The profiler's page: one HTML file with its data, scripts and styles inside it.

A *profile* is what the page knows of one Program or report file (`profiles.py`). The page is `assets/`,
where each view is a JavaScript module, and `page.py` puts the two together.
"""

from tilewright.viewer.notebook import notebook_summary
from tilewright.viewer.page import write_page
from tilewright.viewer.profiles import Profile, file_profile, program_profile

__all__ = ["Profile", "file_profile", "notebook_summary", "program_profile", "write_page"]
