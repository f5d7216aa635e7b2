"""A gallery of format 1 holds no model, so a model of format 1 is backed up when it is replaced."""

from pathlib import Path

BACKUP_ID_LENGTH = 8


def get_backup_path(model_path: Path, model_id: str) -> Path:
    return model_path.with_name(f"{model_path.name}.{model_id[:BACKUP_ID_LENGTH]}")
