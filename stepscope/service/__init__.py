"""The one service layer under the page, the API and the command line."""

from stepscope.service.requests import Ask, make_ask, new_seed
from stepscope.service.results import Answer, Stream
from stepscope.service.service import Service
from stepscope.service.settings import Settings
