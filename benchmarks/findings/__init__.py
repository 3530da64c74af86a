"""Whether `stepscope review` names changes that were planted in small runs, and how soon."""
