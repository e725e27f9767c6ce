"""The profiler's page: one HTML file with its data, scripts and styles inside it.

A *profile* is what the page knows of one entry point of a Program on one chip, or of a report file
(`profiles.py`). The page is `assets/`, where each view is a JavaScript module, and `page.py` puts the two
together.
"""

from tilewright.viewer.notebook import notebook_summary
from tilewright.viewer.page import write_page
from tilewright.viewer.profiles import Profile, chip_parts, program_profile, report_profiles, system_profiles

__all__ = [
    "Profile",
    "chip_parts",
    "notebook_summary",
    "program_profile",
    "report_profiles",
    "system_profiles",
    "write_page",
]
