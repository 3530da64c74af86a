"""What the training rows say about a review: which show each finding, which are not fitted, and which are in the suite.

These come after the readers, and ask for what they lack in the same way. They claim no cause: only training again
without a row can show one.
"""

from stepscope.features.findings.rows.overview import training_data
from stepscope.features.findings.rows.showing import attach_rows
