import shutil

import pytest

from gleason.datasets import read_manifest


@pytest.fixture
def imported(cli, tmp_path):
    def run(kind, names, *options):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        finished = cli("import", kind, tmp_path, "-o", tmp_path / "m.csv", *options)
        return finished, read_manifest(tmp_path / "m.csv") if finished.status == 0 else []

    return run


def test_real_panda_reports_what_is_missing(cli, shared, tmp_path):
    finished = cli("import", "panda", shared / "formats/panda", "-o", tmp_path / "m.csv")
    (entry,) = read_manifest(tmp_path / "m.csv")
    assert (str(entry.score), entry.mask_scheme, entry.site, entry.has_mask) == (
        "4+5",
        "panda-radboud",
        "radboud",
        True,
    )
    assert "10615 listed without an image" in finished.text


def test_panda_centres_have_their_own_mask_values(cli, imported, tmp_path):
    (tmp_path / "train.csv").write_text("image_id,data_provider,gleason_score\na,karolinska,0+0\nb,radboud,negative\n")
    finished, (a, b) = imported(
        "panda", ["train_images/a.tiff", "train_images/b.tiff", "train_label_masks/a_mask.tiff"]
    )
    assert (a.mask_scheme, str(a.score), b.has_mask, str(b.score)) == ("panda-karolinska", "benign", False, "benign")
    assert "1 without a mask: b" in finished.text
    assert "would be replaced" in cli("import", "panda", tmp_path, "-o", tmp_path / "train.csv").text


@pytest.mark.slow
@pytest.mark.ci
def test_real_sicapv2_tables_give_labels_patients_and_the_split(imported, shared, tmp_path):
    shutil.copytree(shared / "formats/sicapv2", tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    tmp_path.chmod(0o700)
    train = "16B0001851_Block_Region_1_0_0_xini_6803_yini_59786"
    test = "16B0003388_Block_Region_13_10_1_xini_8636_yini_63869"
    _, entries = imported(
        "sicapv2", [f"images/{train}.jpg", f"masks/{train}.png", f"images/{test}.jpg", f"masks/{test}.jpg"]
    )
    assert [(each.label, each.patient, each.split, each.has_mask, each.mpp) for each in entries] == [
        (5, "667360", "train", True, 1),
        (4, "325687", "test", False, 1),
    ]
    assert [each.cribriform for each in entries] == [None, False]


def test_zurich_has_two_raters_and_a_split_by_array(imported):
    images = [f"TMA_images/{name}_1.jpg" for name in ("ZT111", "ZT199", "ZT76", "ZT80")]
    masks = [f"Gleason_masks_train/mask_{name}_1.png" for name in ("ZT111", "ZT76")]
    masks += [f"Gleason_masks_test/Gleason_masks_test_pathologist{n}/mask{n}_ZT80_1.png" for n in (1, 2)]
    finished, entries = imported("zurich", images + masks)
    assert [(each.split, len(each.masks), each.mpp) for each in entries] == [
        ("train", 1, 0.23),
        ("validation", 1, 0.23),
        ("test", 2, 0.23),
    ]
    assert "ZT199_1" in finished.text


def test_zurich_is_read_as_it_is_downloaded(imported):
    images = ["ZT111_4_A/ZT111_4_A_1_1.jpg", "ZT80_38_A/ZT80_38_A/ZT80_38_A_1_1.jpg"]
    masks = [f"Gleason_masks_train/mask_ZT111_4_A_1_{n}.png" for n in (1, 2)]
    masks += [f"Gleason_masks_test_pathologist{n}/mask{n}_ZT80_38_A_1_1.png" for n in (1, 2)]
    finished, (train, test) = imported("zurich", images + masks)
    assert (train.split, test.split) == ("train", "test")
    assert [mask.name[:5] for mask in test.masks] == ["mask1", "mask2"]
    assert "1 masks without an image: ZT111_4_A_1_2" in finished.text


def test_gleason_2019_keeps_each_raters_place_and_can_be_remapped(imported):
    masks = [f"Maps{n}_T/slide001_core003_classimg_nonconvex.png" for n in (1, 3, 6)]
    _, (entry,) = imported("gleason2019", ["Train Imgs/slide001_core003.jpg", *masks], "--class-map", "6=ignore")
    assert [mask is not None for mask in entry.masks] == [True, False, True, False, False, True]
    assert (entry.class_map, entry.mpp) == ((("6", 255),), 0.25)


def test_folders_name_classes_and_patients(imported):
    _, entries = imported("folders", ["3+4/a.png", "Benign/p1/b.jpg", "G5/c.tif", "G5/._c.tif"], "--mpp", 0.5)
    assert [(each.label, str(each.score), each.patient) for each in entries] == [
        (None, "3+4", ""),
        (1, "None", "p1"),
        (5, "None", ""),
    ]
    finished, _ = imported("folders", ["misc/d.png"])
    assert finished.status == 2
    assert "does not name a class" in finished.text
