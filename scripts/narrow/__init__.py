"""Train small runs that change one corner of a model's behaviour and leave the rest as it was."""
