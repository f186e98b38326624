import gzip
import pickle
import struct
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pytest
from helpers import scene, stripes, write_folder
from scipy.io import savemat

from zoo import ZooError
from zoo.data.sources import open_dataset

IDX_CONTENT = struct.pack(">4B3I", 0, 0, 8, 3, 2, 4, 4) + bytes(32)


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["x"] = np.zeros((2, 4, 4))


def write_arrow(path):
    table = pa.table({"label": [0, 1]})
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table)
    path.with_name("dataset_info.json").write_text('{"citation": "", "features": {}}')


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("train-images-idx3-ubyte", lambda path: path.write_bytes(IDX_CONTENT), "IDX.*npz"),
        ("train-images-idx3-ubyte.gz", lambda path: path.write_bytes(gzip.compress(IDX_CONTENT)), "IDX.*npz"),
        ("data_batch_1", lambda path: path.write_bytes(pickle.dumps({b"data": []}, 2)), "pickles.*zoo train cifar10"),
        ("train_32x32.mat", lambda path: savemat(path, {"X": np.zeros(3)}), "MATLAB.*loadmat"),
        ("train.tfrecord-00000-of-00001", lambda path: path.write_bytes(bytes(16)), "record files.*tf.data.Dataset"),
        ("patches.h5", write_hdf5, "HDF5.*npz"),
        ("data-00000-of-00001.arrow", write_arrow, "Arrow.*to_parquet"),
    ],
)
def test_error_names_the_format_and_its_conversion(name, write, message):
    Path("data").mkdir()
    write(Path("data", name))
    for data in ("data", f"data/{name}"):
        with pytest.raises(ZooError, match=message) as error:
            open_dataset(data)
        assert name in str(error.value)


def test_matlab_labels_are_reported_only_if_the_directories_give_no_classes():
    Path("flowers/jpg").mkdir(parents=True)
    scene(0).save("flowers/jpg/image_00001.jpg")
    savemat("flowers/imagelabels.mat", {"labels": [1]})
    with pytest.raises(ZooError, match="imagelabels.mat.*CSV table"):
        open_dataset("flowers")
    assert len(open_dataset(write_folder(Path("flowers"), *stripes(3))).class_names) == 4


def test_model_file_beside_one_class_is_not_taken_for_the_data():
    root = write_folder(Path("photos"), *stripes(1))
    write_hdf5(root / "model.h5")
    assert open_dataset(root).class_names == ("across",)
