"""The probe script: logistic regression on DINOv2-S features. Usage: probe.py FOLDER PRECISION [balanced]"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import torch
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import Dinov2Model

BATCH, SUFFIXES = 8, {".jpg", ".jpeg", ".png", ".bmp", ".webp"}
MEAN, STD = 255 * torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
model = Dinov2Model.from_pretrained("facebook/dinov2-small", dtype=getattr(torch, sys.argv[2]))
# Resample the positions for 224 px once, not for every batch.
positions = model.embeddings.interpolate_pos_encoding(torch.empty(1, 257, 384), 224, 224).detach()
model.embeddings.position_embeddings = torch.nn.Parameter(positions)


def decode(paths):
    return np.stack([ImageOps.fit(Image.open(path).convert("RGB"), (224, 224)) for path in paths])


@torch.inference_mode()
def features(split):
    paths = sorted(path for path in Path(sys.argv[1], split).glob("*/*") if path.suffix.lower() in SUFFIXES)
    rows = []
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for batch in pool.map(decode, (paths[at : at + BATCH] for at in range(0, len(paths), BATCH))):
            pixels = ((torch.from_numpy(batch) - MEAN) / STD).permute(0, 3, 1, 2).to(model.dtype)
            tokens = model(pixels).last_hidden_state.float()
            rows.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))
    return torch.cat(rows).numpy(), [path.parent.name for path in paths]


train, test = features("train"), features("test")
weights = "balanced" if "balanced" in sys.argv[3:] else None
head = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000, class_weight=weights)).fit(*train)
joblib.dump(head, "head.joblib")
size = model.get_memory_footprint() + Path("head.joblib").stat().st_size
right, is_last = head.predict(test[0]) == test[1], np.equal(test[1], head.classes_[-1])
scores = {"accuracy": right.mean(), "last_recall": right[is_last].mean()}
print(json.dumps(scores | {"model_bytes": size, "bfloat16": model.dtype == torch.bfloat16}))
