from engines.events import Experts
from stepscope.pool.resident import Resident


class Routing:
    def observe(self, resident: Resident, experts: Experts) -> None:
        pass
