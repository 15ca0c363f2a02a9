"""Tiny synthetic copies of each data set, in its real layouts.

Each function writes into `root` and returns it. Clouds are `cloud(label, n)` unless a function
says otherwise, so tests can tell that coordinates and labels belong together. Only the last point
is a sample's own, so that no sample is a copy of another.
"""

import json
import pickle
import zlib

import h5py
import numpy as np
import scipy.io

MODELNET_CLASSES = ("airplane", "chair", "night_stand")
PART_CATEGORIES = {"02691156": (0, range(4)), "02954340": (2, range(6, 8))}  # Index and parts.
S3DIS_OBJECTS = {"ceiling": 0, "wall": 2, "chair": 8, "stairs": 12}
SYNTHIA_SEQUENCES = {"train": "01-DAWN", "val": "05-FOG", "test": "06-SPRING"}
SYNTHIA_RAW_IDS = (0, 2, 3, 15)
CUBE_CORNERS = [(x, y, z) for x in (0, 1) for y in (0, 1) for z in (0, 1)]
CUBE_FACES = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]


def cloud(seed, n, width=3):
    """Points in the unit cube. Further columns do not change the first three."""
    return np.random.default_rng(seed).random((n, 6), np.float32)[:, :width]


def shape(seed, n, name, width=3):
    """`cloud(seed, n, width)` with a last point that depends on `name`."""
    rows = cloud(seed, n, width)
    rows[-1, :3] = cloud(zlib.crc32(repr(name).encode()), 1)
    return rows


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_lines(path, lines):
    made(path).write_text("".join(f"{line}\n" for line in lines))


def write_hdf5(path, **arrays):
    with h5py.File(made(path), "w") as file:
        file.update(arrays)


def write_cube(path, side=1):
    """An OFF mesh with its counts glued to the keyword, as some of ModelNet's are."""
    corners = [" ".join(str(side * c) for c in corner) for corner in CUBE_CORNERS]
    faces = [f"3 {a} {p} {q}" for a, b, c, d in CUBE_FACES for p, q in ((b, c), (c, d))]
    write_lines(path, ["OFF8 12 0", *corners, *faces])


def _labels(classes, each):
    return [label for label in range(len(classes)) for _ in range(each)]


def modelnet_hdf5(root, points=32, train=4, test=2, classes=MODELNET_CLASSES):
    write_lines(root / "shape_names.txt", classes)
    for split, each in (("train", train), ("test", test)):
        for i, labels in enumerate(np.array_split(_labels(classes, each), 2)):
            rows = np.stack([shape(y, points, (split, i, j), 6) for j, y in enumerate(labels)])
            write_hdf5(
                root / f"ply_data_{split}{i}.h5",
                data=rows[..., :3],
                normal=rows[..., 3:],
                label=labels.astype(np.uint8)[:, None],
            )
        files = [f"data/modelnet40_ply_hdf5_2048/ply_data_{split}{i}.h5" for i in range(2)]
        write_lines(root / f"{split}_files.txt", files)
    return root


def _modelnet_lists(root, train, test, classes):
    write_lines(root / "modelnet40_shape_names.txt", classes)
    for split, numbers in (("train", range(train)), ("test", range(train, train + test))):
        shapes = [(y, f"{c}_{n + 1:04d}") for y, c in enumerate(classes) for n in numbers]
        write_lines(root / f"modelnet40_{split}.txt", [name for _, name in shapes])
        yield split, shapes


def modelnet_resampled(root, points=32, train=4, test=2, classes=MODELNET_CLASSES):
    for _, shapes in _modelnet_lists(root, train, test, classes):
        for y, name in shapes:
            path = made(root / classes[y] / f"{name}.txt")
            np.savetxt(path, shape(y, points, name, 6), "%.6f", delimiter=",")
    return root


def modelnet_dat(root, points=32, train=4, test=2, classes=MODELNET_CLASSES):
    for split, shapes in _modelnet_lists(root, train, test, classes):
        clouds = [shape(y, points, name, 6) for y, name in shapes]
        pair = clouds, [np.int32([y]) for y, _ in shapes]
        (root / f"modelnet40_{split}_8192pts_fps.dat").write_bytes(pickle.dumps(list(pair)))
    return root


def modelnet_meshes(root, train=4, test=2, classes=MODELNET_CLASSES):
    """Cubes whose side is the label plus one, and a little more for each further cube."""
    for y, name in enumerate(classes):
        for n in range(train + test):
            split = "train" if n < train else "test"
            write_cube(root / name / split / f"{name}_{n + 1:04d}.off", y + 1 + n / 1024)
    write_lines(root / "__MACOSX" / classes[0] / "train" / "._junk.off", ["junk"])
    return root


def modelnet_few_shot(root, points=32, way=5, shot=10, folds=2, test=20):
    """Episode label y is ModelNet40's class 2y + fold."""
    for fold in range(folds):
        episode = {
            split: [
                (shape(y, points, (split, i), 6), y, np.int32(2 * y + fold))
                for i, y in enumerate(_labels([0] * way, n))
            ]
            for split, n in (("train", shot), ("test", test))
        }
        made(root / f"{way}way_{shot}shot" / f"{fold}.pkl").write_bytes(pickle.dumps(episode))
    return root


def msr_depth(action, frames=4, points=32, subject=1):
    """[frames, 240, 320] depth maps with a patch that moves right, lower for later subjects."""
    depth = np.zeros((frames, 240, 320), np.uint16)
    rows, columns = np.divmod(np.arange(points), int(points**0.5) + 1)
    for t in range(frames):
        depth[t, 79 + subject + rows, 100 + t + columns] = 400 + 10 * action + (rows * columns) % 7
    return depth


def msr_points(frame):
    v, u = np.nonzero(frame)
    d = frame[v, u].astype(float)
    return np.stack([(u - 160) * d / 280, (v - 120) * d / 280, d], axis=1)


def msr_action3d(root, suffix=".mat", points=32, frames=4, actions=(1, 20), subjects=(1, 5, 6)):
    for action in actions:
        for subject in subjects:
            depth = msr_depth(action, frames, points, subject)
            path = made(root / f"a{action:02d}_s{subject:02d}_e01_sdepth{suffix}")
            if suffix == ".mat":
                scipy.io.savemat(path, {"depth": depth.transpose(1, 2, 0)}, do_compression=True)
            elif suffix == ".bin":
                np.concatenate([[frames, 320, 240], depth.ravel()]).astype("<u4").tofile(path)
            else:
                clouds = np.empty(frames, object)
                for t, frame in enumerate(depth):
                    clouds[t] = msr_points(frame)
                np.savez(path, point_clouds=clouds)
    return root


def scanobjectnn(root, points=32, train=6, test=3):
    """Labels count up from 0 in OBJ_BG, from 1 in OBJ_ONLY and from 2 in PB_T50_RS."""
    variants = [
        ("main_split", ""),
        ("main_split_nobg", ""),
        ("main_split", "_augmentedrot_scale75"),
    ]
    for first, (folder, suffix) in enumerate(variants):
        for split, count in (("training", train), ("test", test)):
            labels = (first + np.arange(count, dtype=np.int32)) % 15
            write_hdf5(
                root / "h5_files" / folder / f"{split}_objectdataset{suffix}.h5",
                data=np.stack([shape(y, points, (split, i)) for i, y in enumerate(labels)]),
                label=labels,
                mask=np.zeros((count, points)),
            )
    return root


def shapenet_part(root, layout="normal", points=32, train=2, val=1, test=1):
    """`layout` is "normal", "points" or "hdf5". Labels cycle through the category's parts."""
    for split, each in (("train", train), ("val", val), ("test", test)):
        shapes = [
            (
                synset,
                f"{split}{i}",
                kind,
                shape(kind, points, (split, i), 6),
                np.resize(parts, points),
            )
            for synset, (kind, parts) in PART_CATEGORIES.items()
            for i in range(each)
        ]
        if layout == "hdf5":
            _, _, category, rows, y = map(np.array, zip(*shapes, strict=True))
            path = root / f"ply_data_{split}0.h5"
            write_hdf5(path, data=rows[..., :3], label=category[:, None], pid=y.astype(np.uint8))
            write_lines(root / f"{split}_hdf5_file_list.txt", [path.name])
            continue
        write_lines(root / "synsetoffset2category.txt", ["Airplane\t02691156", "Cap\t02954340"])
        listed = json.dumps([f"shape_data/{synset}/{name}" for synset, name, *_ in shapes])
        write_lines(root / "train_test_split" / f"shuffled_{split}_file_list.json", [listed])
        for synset, name, _, rows, y in shapes:
            if layout == "normal":
                np.savetxt(made(root / synset / f"{name}.txt"), np.column_stack([rows, y]), "%.6f")
            else:
                np.savetxt(made(root / synset / "points" / f"{name}.pts"), rows[:, :3], "%.6f")
                write_lines(root / synset / "points_label" / f"{name}.seg", y - y.min() + 1)
    return root


def s3dis_room(area, points=32, size=1.0, name="office_1"):
    """Rows of xyz, RGB and label, with the objects in alphabetical order."""
    rows = shape(area, points, name, 6).astype(float)
    labels = np.array([S3DIS_OBJECTS[name] for name in sorted(S3DIS_OBJECTS)])
    labels = labels[np.arange(points) * len(labels) // points]
    return np.column_stack([(size * rows[:, :3]).round(3), (255 * rows[:, 3:]).round(), labels])


def s3dis(root, layout="raw", points=32, areas=(1, 2, 5), rooms=2, size=1.0):
    """`layout` is "raw", "npy", "pointcept" or "hdf5" (two blocks a room). `size` is in metres."""
    blocks = []
    for area in areas:
        for room in (f"office_{i + 1}" for i in range(rooms)):
            folder, rows = root / f"Area_{area}" / room, s3dis_room(area, points, size, room)
            if layout == "raw":
                np.savetxt(made(folder / f"{room}.txt"), rows[:, :6], "%g")
                for name, label in S3DIS_OBJECTS.items():
                    path = made(folder / "Annotations" / f"{name}_1.txt")
                    np.savetxt(path, rows[rows[:, 6] == label, :6], "%g")
            elif layout == "npy":
                np.save(made(root / f"Area_{area}_{room}.npy"), rows)
            elif layout == "pointcept":
                np.save(made(folder / "coord.npy"), rows[:, :3].astype(np.float32))
                np.save(folder / "color.npy", rows[:, 3:6].astype(np.uint8))
                np.save(folder / "segment.npy", rows[:, 6:].astype(np.int16))
            else:
                blocks += [
                    (f"Area_{area}_{room}", r)
                    for r in (rows, s3dis_room(area, points, size, f"{room} again"))
                ]
    if blocks:
        write_lines(root / "room_filelist.txt", [room for room, _ in blocks])
        files = [f"indoor3d_sem_seg_hdf5_data/ply_data_all_{i}.h5" for i in range(2)]
        write_lines(root / "all_files.txt", files)
        for i, rows in enumerate(np.split(np.stack([rows for _, rows in blocks]), [3])):
            data = np.dstack([rows[..., :3], rows[..., 3:6] / 255, rows[..., :3] / size])
            path = root / f"ply_data_all_{i}.h5"
            write_hdf5(path, data=data.astype(np.float32), label=rows[..., 6].astype(np.uint8))
    return root


def shapenet55(root, points=32, train=4, test=2):
    synsets, folder = ("02691156", "04379243"), root / "ShapeNet55-34"
    for split, count in (("train", train), ("test", test)):
        names = [f"{synsets[i % 2]}-{split}{i}.npy" for i in range(count)]
        write_lines(folder / "ShapeNet-55" / f"{split}.txt", names)
        for i, name in enumerate(names):
            np.save(made(folder / "shapenet_pc" / name), shape(i % 2, points, name).astype(float))
    return root


def synthia4d(root, points=32, frames=(0, 1, 2, 4), size=1.0):
    """Frame t is `size * cloud(t, points)` about a camera at (t, 0, 100) in the test split."""
    for distance, (split, sequence) in zip((300, 200, 100), SYNTHIA_SEQUENCES.items(), strict=True):
        stems = [f"SYNTHIA-SEQS-{sequence}/point_clouds/{t:06d}" for t in reversed(frames)]
        write_lines(root / f"{split}_raw.txt", [f"{s}.ply {s}_label.ply" for s in stems])
        for t in frames:
            rows, center = cloud(t, points, 6), np.array([t, 0.0, distance])
            np.savez(
                made(root / "processed_pc" / f"SYNTHIA-SEQS-{sequence}-{t:06d}.npz"),
                pc=(size * rows[:, :3] + center).astype(np.float32),
                rgb=rows[:, 3:],
                semantic=np.resize(np.int32(SYNTHIA_RAW_IDS), points),
                center=center,
            )
    return root


def folder(root, names, points=32, **arrays):
    """A user's folder: for each name, `cloud(position in names, points)` and `arrays` as NPZ."""
    for i, name in enumerate(names):
        np.savez(made(root / f"{name}.npz"), pos=cloud(i, points), **arrays)
    return root


def radar_rows(gesture, seed, repetitions=3):
    """A hand pushes or lifts for 8 frames in every 30, and the radar misses one of them."""
    rng, frames = np.random.default_rng(seed), np.array([0, 1, 2, 4, 5, 6, 7])
    time = (30 * np.arange(repetitions)[:, None] + frames).ravel()
    time = time.repeat(rng.integers(1, 12, len(time)))
    pos = rng.normal([0, 1.2, 0], 0.05, (len(time), 3))
    pos[:, 1 + (gesture == "lift")] += 0.1 * (time % 30)
    doppler = rng.normal(gesture == "push", 0.3, len(time))
    return np.c_[100 + time, pos, doppler, rng.integers(5, 50, len(time))].round(4)


def write_radar(path, rows):
    header = "Frame #,X,Y,Z,Doppler,Intensity"
    np.savetxt(made(path), rows, "%.8g", ",", header=header, comments="")
    return path


def radar(root):
    """Returns the manifest of three people's recordings. The third person's are for testing."""
    lines = ["path,label,group,split"]
    for person in 1, 2, 3:
        for number, gesture in enumerate(["push", "lift"]):
            write_radar(root / f"{person}/{gesture}.csv", radar_rows(gesture, [person, number]))
            split = "test" if person == 3 else "train"
            lines.append(f"{person}/{gesture}.csv,{gesture},{person},{split}")
    (manifest := root / "gestures.csv").write_text("\n".join(lines))
    return manifest
