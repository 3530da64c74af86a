"""The model repository that holds a Space's weights when they are too large for the Space's own.

The Space gets a list of them in their place, and downloads them as it starts: see `service/hosting.py`.
"""

from collections.abc import Mapping
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token

from engines.errors import UserError
from stepscope.features.space.hub_errors import explaining_errors
from stepscope.service.hosting import StoredWeights

MARKER = ".stepscope-weights-of"  # it names the Space, so that no other repository is ever written to
SECRET = "HF_TOKEN"
SECRET_DESCRIPTION = "Set by `stepscope space`, to read this Space's private weights."


class WeightsRepo:
    """The repository `SPACE-weights`, which is public only when its Space is."""

    def __init__(self, api: HfApi, space: str, public: bool) -> None:
        self._api = api
        self._space = space
        self._public = public
        self.name = f"{space}-weights"

    def _files_there(self) -> set[str]:
        """Create the repository if need be, and list it. One that is not ours, or too public, is refused."""
        if not self._api.repo_exists(self.name):
            self._api.create_repo(self.name, private=not self._public)
        # It is asked even of a new one, since an organisation's rules may overrule what we wanted.
        if not self._public and not self._api.model_info(self.name).private:
            raise UserError(
                f"The weights of the private Space {self._space} would go to {self.name}, which is public. "
                "Make that private in its settings, or choose another name."
            )
        files = set(self._api.list_repo_files(self.name))
        if files - {".gitattributes"} and MARKER not in files:
            raise UserError(
                f"The weights would go to {self.name}, which exists and holds something else. "
                "Choose another name for the Space."
            )
        return files

    def upload(self, added: Mapping[str, Path], hashes: Mapping[str, str]) -> StoredWeights:
        """Make it hold the files of `hashes`, of which `added` are new, and no other weights of ours."""
        with explaining_errors(self.name):
            stale = [name for name in self._files_there() if name.startswith("runs/") and name not in hashes]
            operations: list[CommitOperationAdd | CommitOperationDelete] = [
                *(CommitOperationDelete(name) for name in sorted(stale)),
                *(CommitOperationAdd(name, path) for name, path in added.items()),
                CommitOperationAdd(MARKER, self._space.encode()),
            ]
            commit = self._api.create_commit(
                self.name, operations, commit_message="Publish with Stepscope"
            ).oid
            if self._public and self._api.model_info(self.name).private:
                # Its history holds the checkpoints of earlier pushes, which were meant to be private.
                self._api.super_squash_history(self.name)
                self._api.update_repo_settings(self.name, private=False)
                commit = self._api.model_info(self.name).sha or "main"
        return StoredWeights(repo=self.name, commit=commit, files=dict(hashes))

    def give_access(self) -> list[str]:
        """Let the Space read the repository, with a token only while it needs one. It returns what to tell."""
        secret = self._api.get_space_secrets(self._space).get(SECRET)
        is_ours = secret is not None and secret.description == SECRET_DESCRIPTION
        if self._public:
            if is_ours:
                self._api.delete_space_secret(self._space, SECRET)
            return []
        if secret and not is_ours:
            return [f"The Space keeps its own secret {SECRET}, which must be allowed to read {self.name}."]
        self._api.add_space_secret(self._space, SECRET, get_token() or "", description=SECRET_DESCRIPTION)
        return [
            f"The Space reads its weights with your token, which is now its secret {SECRET}. "
            "A token that may only read will do in its place."
        ]
