"""Labels that are drawn as outlines: GeoJSON, map files, ImageJ ROIs, YOLO and CVAT."""

import json
import sys
import warnings
import zipfile

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from sklearn_sspn._cli import main
from sklearn_sspn.io import MaskFormat, load_folder

rasterio = pytest.importorskip("rasterio")
pyogrio = pytest.importorskip("pyogrio")
shapely = pytest.importorskip("shapely")
roifile = pytest.importorskip("roifile")
features = pytest.importorskip("rasterio.features")
warp = pytest.importorskip("rasterio.warp")

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SHAPE = (20, 30)
Y, X = np.indices(SHAPE) + 0.5
UTM = "EPSG:32633"


def box(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def within(left, top, right, bottom):
    return (left < X) & (right > X) & (top < Y) & (bottom > Y)


def feature(*rings, kind="Polygon", plane=None, **properties):
    geometry = {"type": kind, "coordinates": rings} | ({"plane": plane} if plane else {})
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def qupath(name, *rings, kind="annotation", plane=None):
    named = {"classification": {"name": name}} if name else {}
    return feature(*rings, plane=plane, objectType=kind, **named)


def geojson(path, shapes, **members):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": shapes} | members))


@pytest.fixture
def folder(tmp_path, save):
    save("a.png", np.zeros(SHAPE, "u1"))
    return tmp_path


@pytest.mark.parametrize("name", ["a.geojson", "a.json", "a.png.geojson", "a - Image0.geojson"])
def test_qupath_classes_objects_and_holes(folder, name):
    ring = qupath("Tumor", box(1, 1, 9, 9), box(3, 3, 6, 6))
    geojson(folder / name, [ring, qupath("Stroma", box(12.4, 2, 15.6, 5))])
    tumor, stroma = within(1, 1, 9, 9) & ~within(3, 3, 6, 6), within(12, 2, 16, 5)
    data = load_folder(folder)
    assert_array_equal(data.masks[0], 2 * tumor + stroma)
    assert data.mask_format.class_names == {0: "background", 1: "Stroma", 2: "Tumor"}
    assert (data.mask_format.form, data.mask_format.suffix) == ("values", ".png")
    objects = load_folder(folder, instances=True)
    assert_array_equal(objects.masks[0], tumor + 2 * stroma)
    assert_array_equal(objects.labels[0], data.masks[0])


def test_traced_outlines_come_back_pixel_for_pixel(folder):
    labels = np.random.default_rng(0).integers(0, 4, SHAPE).astype("u1")
    traced = features.shapes(labels, labels > 0)
    geojson(folder / "a.geojson", [feature(*g["coordinates"], label=k) for g, k in traced])
    assert_array_equal(load_folder(folder).masks[0], labels)
    assert_array_equal(load_folder(folder, instances=True).labels[0], labels > 0)


def test_a_name_has_one_label_in_all_files(folder, save):
    save("b.png", np.zeros(SHAPE, "u1"))
    geojson(folder / "a.geojson", [qupath("y", box(0, 0, 2, 2))])
    geojson(folder / "b.geojson", [qupath("x", box(0, 0, 2, 2)), qupath("y", box(2, 0, 4, 2))])
    assert [mask[0, :5:2].tolist() for mask in load_folder(folder).masks] == [[2, 0, 0], [1, 2, 0]]


def test_numbers_and_names_of_classes_are_kept_apart(folder, save):
    save("b.png", np.zeros(SHAPE, "u1"))
    geojson(folder / "a.geojson", [feature(box(0, 0, 2, 2), label=1)])
    geojson(folder / "b.geojson", [feature(box(0, 0, 2, 2), label="1a")])
    assert [mask[0, 0] for mask in load_folder(folder).masks] == [1, 2]


def test_detections_in_a_region_leave_the_rest_unlabelled(folder):
    cell = qupath(None, box(3, 3, 6, 6), kind="cell")
    geojson(folder / "a.geojson", [cell, qupath(None, box(1, 1, 9, 9))])
    expected = within(1, 1, 9, 9) - 1 + within(3, 3, 6, 6)
    assert_array_equal(load_folder(folder, instances=True).masks[0], expected)


def test_doubtful_shapes_are_counted(folder):
    shapes = [feature(box(0, 0, 9, 9), kind_of="x"), feature(box(2, 2, 4, 4), kind_of="y")]
    shapes += [feature(box(50, 0, 60, 9), kind_of="x"), feature(3, 3, kind="Point", kind_of="x")]
    geojson(folder / "a.geojson", [*shapes, feature(box(10, 0, 12, 2), kind_of=None)])
    with warnings.catch_warnings(record=True, action="always") as caught:
        mask = load_folder(folder, class_attribute="kind_of").masks[0]
    said = " ".join(str(w.message) for w in caught)
    for part in "4 in ", "1 shape(s) enclose no", "1 shape(s) have no class", "1 shape(s) lie out":
        assert part in said
    assert_array_equal(mask, 1 * within(0, 0, 9, 9) + within(2, 2, 4, 4) - within(10, 0, 12, 2))
    geojson(folder / "a.geojson", shapes[:1])
    with pytest.warns(UserWarning, match="one class 'object'.*class_attribute"):
        load_folder(folder)


def grid(east):
    return rasterio.Affine(10, 0, 500_000 + east, 0, -10, 5_000_200)


def geotiff(path, east=0, pixels=None):
    layout = {"height": SHAPE[0], "width": SHAPE[1], "count": 1, "dtype": "uint8"}
    with rasterio.open(path, "w", crs=UTM, transform=grid(east), **layout) as file:
        file.write(np.zeros(SHAPE, "u1") if pixels is None else pixels, 1)


def parcels(path, crs):
    """Write three parcels over two images, and return them in the images' coordinates."""
    discs = [shapely.Point(500_000 + x, 5_000_103).buffer(71) for x in (83, 297, 488)]
    discs[0] -= discs[0].centroid.buffer(30)
    moved = [warp.transform_geom(UTM, crs, disc.__geo_interface__) for disc in discs]
    shapes = shapely.to_wkb([shapely.geometry.shape(geometry) for geometry in moved])
    columns = [np.array([7, 0, 3]), np.array(["wood", "água", "crop"], object)]
    options = {"RFC7946": "YES", "COORDINATE_PRECISION": 12} if crs == "EPSG:4326" else {}
    pyogrio.raw.write(
        path, shapes, columns, ["code", "use"], geometry_type="Polygon", crs=crs, **options
    )
    return list(zip(discs, [7, 0, 3], strict=True))


@pytest.mark.parametrize(
    ("name", "crs"),
    [
        ("p.gpkg", UTM),
        ("p.shp", "EPSG:3857"),
        ("p.geojson", "EPSG:4326"),
        ("p.geojson", "EPSG:3035"),
    ],
)
def test_a_map_labels_several_images_as_rasterio_burns_it(tmp_path, name, crs):
    geotiff(tmp_path / "a.tif")
    geotiff(tmp_path / "b.tif", 300)
    shapes = parcels(tmp_path / name, crs)
    for given in [tmp_path], [tmp_path, tmp_path / name]:
        data = load_folder(*given, class_attribute="code")
        for mask, east in zip(data.masks, (0, 300), strict=True):
            burnt = features.rasterize(shapes, SHAPE, -1, transform=grid(east), dtype="int32")
            assert_array_equal(mask, burnt)
    assert (data.mask_format.suffix, data.mask_format.class_names) == (".tif", {})
    named = load_folder(tmp_path, class_attribute="use")
    assert named.mask_format.class_names == {1: "crop", 2: "wood", 3: "água"}
    stored = MaskFormat.from_dict(named.mask_format.to_dict())
    assert_array_equal(load_folder(tmp_path, mask_format=stored).masks[1], named.masks[1])


def test_a_map_asks_for_what_it_cannot_know(tmp_path):
    geotiff(tmp_path / "a.tif")
    parcels(tmp_path / "p.gpkg", UTM)
    for attribute in None, "typo":
        with pytest.raises(ValueError, match=r"class_attribute.*code \(such as \d\), use"):
            load_folder(tmp_path, class_attribute=attribute)
    assert load_folder(tmp_path, instances=True).masks[0].max() == 2
    geotiff(tmp_path / "far.tif", 9000)
    with pytest.warns(UserWarning, match=r"1 image\(s\) have no annotation.*far.tif"):
        assert (load_folder(tmp_path, class_attribute="use").masks[1] == -1).all()
    parcels(tmp_path / "q.gpkg", UTM)
    with pytest.raises(ValueError, match=r"any of p\.gpkg, q\.gpkg"):
        load_folder(tmp_path)


def test_a_map_needs_an_image_with_coordinates(folder):
    parcels(folder / "a.gpkg", UTM)
    with pytest.raises(ValueError, match=r"a\.png has no coordinates"):
        load_folder(folder, class_attribute="use")


def test_predictions_on_a_map_are_geotiffs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d").mkdir()
    shapes = parcels(tmp_path / "d/p.gpkg", UTM)
    burnt = features.rasterize(shapes, SHAPE, 5, transform=grid(0), dtype="uint8")
    geotiff(tmp_path / "d/a.tif", pixels=30 * burnt)
    quick = ["--no-augment", "--grammar", "flat", "--no-fit-weights"]
    assert main(["fit", "d", "-o", "m.sspn", "--class-attribute", "code", *quick]) == 0
    assert main(["predict", "m.sspn", "d/a.tif", "-o", "r"]) == 0
    with rasterio.open("r/masks/a.tif") as file:
        assert (file.crs, file.transform) == (UTM, grid(0))
        assert (file.read(1) == burnt)[burnt != 5].mean() > 0.95
    assert main(["score", "m.sspn", "d"]) == 0


def roi(kind, left=2, top=4, right=16, bottom=12, **fields):
    edges = {"left": left, "top": top, "right": right, "bottom": bottom}
    return roifile.ImagejRoi(roitype=roifile.ROI_TYPE[kind], **edges, **fields)


def composite(*steps):
    path = np.concatenate(steps).astype("f4")
    return roi("RECT", multi_coordinates=path, shape_roi_size=len(path))


def closed(ring):
    return [0, *ring[0], *(n for point in ring[1:] for n in (1, *point)), 4]


def through(points, spline=False):
    shape = roifile.ImagejRoi.frompoints(points)
    shape.options |= roifile.ROI_OPTIONS.SPLINE_FIT if spline else 0
    return shape


ANGLES = np.arange(12) * np.pi / 6
CIRCLE = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)]) * 8 + 10


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (roi("RECT"), within(2, 4, 16, 12)),
        (roi("OVAL"), ((X - 9) / 7) ** 2 + ((Y - 8) / 4) ** 2 < 1),
        (roi("RECT", rounded_rect_arc_size=8), np.hypot(X - X.clip(6, 12), Y - 8) < 4),
        (through([[0, 0], [20, 0], [0, 10]]), X + 2 * Y < 20),
        (through(box(1.6, 1.4, 5.4, 5.6)), within(2, 1, 5, 6)),
        (through(CIRCLE, spline=True), np.hypot(X - 10, Y - 10) < 8),
        (
            composite(*map(closed, [box(3, 3, 5, 5), box(1, 1, 9, 9), box(12, 1, 14, 3)])),
            within(3, 3, 5, 5) ^ within(1, 1, 9, 9) ^ within(12, 1, 14, 3),
        ),
        (composite([0, 0, 0], [2, 10, 20, 20, 0], [4]), Y < X * (20 - X) / 10),
    ],
)
def test_imagej_areas(folder, shape, expected):
    shape.tofile(folder / "a.roi")
    assert_array_equal(load_folder(folder).masks[0], expected)


@pytest.mark.parametrize("name", ["a.zip", "a_RoiSet.zip", "AROIs.zip", "RoiSet.zip", "rois/a.zip"])
def test_imagej_sets(folder, name):
    (folder / "rois").mkdir()
    shapes = [roi("RECT", 0, 0, 2, 2, name="cell-1", group=4), roi("RECT", 2, 0, 4, 2, group=2)]
    shapes[1].name = "debris"
    roifile.roiwrite(folder / name, shapes)
    assert load_folder(folder).masks[0][0, :5:2].tolist() == [4, 2, 0]
    assert load_folder(folder, instances=True).masks[0][0, :5:2].tolist() == [1, 2, 0]
    names = load_folder(folder, class_attribute="name").mask_format.class_names
    assert names == {0: "background", 1: "cell", 2: "debris"}


@pytest.mark.parametrize("place", [{"z_position": 2}, {"position": 4}, {"name": "0003-0008-0009"}])
@pytest.mark.parametrize("axes", ["ZCYX", "TCYX"])
def test_imagej_positions_in_a_stack(tmp_path, place, axes):
    stack = np.zeros((3, 2, *SHAPE), "u1")
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": axes})
    roi("RECT", **place).tofile(tmp_path / "a.roi")
    with pytest.warns(UserWarning, match="2 slice.*no shape"):
        data = load_folder(tmp_path)
    expected = [np.full(SHAPE, -1), within(2, 4, 16, 12), np.full(SHAPE, -1)]
    assert_array_equal(np.reshape(list(data.masks), (3, *SHAPE)), expected)
    roi("RECT", z_position=4).tofile(tmp_path / "a.roi")
    with pytest.raises(ValueError, match="plane 4, but its image has 3"):
        load_folder(tmp_path)


def test_masks_come_before_other_archives_and_xml(folder, save):
    save("a_mask.png", np.ones(SHAPE, "u1"))
    (folder / "a.xml").write_text("<annotation/>")
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.writestr("notes.txt", "")
    assert load_folder(folder).masks[0].all()


@pytest.mark.parametrize("names", ["[weed, no]", "\n  1: no\n  0: weed"])
def test_yolo(tmp_path, save, names):
    pytest.importorskip("yaml")
    (tmp_path / "labels/train").mkdir(parents=True)
    lines = {"a": "1 0 0 0.5 0 0.5 0.5 0 0.5\n0 0.5 0.5 1 0.5 1 1 0.5 1\n", "b": ""}
    for name, text in (lines | {"c": "1 0.25 0.25 0.5 0.5"}).items():
        save(f"images/train/{name}.jpg", np.zeros(SHAPE, "u1"))
        (tmp_path / f"labels/train/{name}.txt").write_text(text)
    (tmp_path / "data.yaml").write_text(f"nc: 2\rnames: {names}\n")
    with pytest.warns(UserWarning, match=r"no annotation.*b\.jpg|only boxes.*c\.jpg") as caught:
        data = load_folder(tmp_path)
    assert len(caught) == 2
    assert data.mask_format.class_names == {0: "background", 1: "weed", 2: "no"}
    assert data.mask_format.suffix == ".png"
    first = 2 * within(0, 0, 15, 10)
    assert_array_equal(list(data.masks), [first + within(15, 10, 30, 20), first * 0 - 1, first])


CVAT = """<?xml version="1.0" encoding="utf-8"?>
<annotations><meta><job><labels>
<label><name>leaf</name></label><label><name>bud</name></label></labels></job></meta>
<image id="0" name="shots/a.png" width="30" height="20">
<polygon label="leaf" points="0,0;4,0;4,4;0,4" z_order="1" group_id="1"/>
<polygon label="bud" points="3,0;5,0;5,2;3,2" z_order="0"/>
<box label="leaf" xtl="6" ytl="3" xbr="12" ybr="5" rotation="90" group_id="1"/>
<ellipse label="bud" cx="20" cy="10" rx="7.5" ry="2" rotation="45"/>
<mask label="bud" rle="1, 3, 1, 4" left="1" top="10" width="3" height="3"/>
<tag label="leaf"/></image>
<image id="1" name="shots/b.png" width="30" height="20"/></annotations>"""


def test_cvat(folder, save):
    save("b.png", np.zeros(SHAPE, "u1"))
    (folder / "annotations.xml").write_text(CVAT)
    ids = 1 * (within(0, 0, 4, 4) | within(8, 1, 10, 7)) + 2 * within(4, 0, 5, 2)
    ids[(X + Y - 30) ** 2 / 112.5 + (X - Y - 10) ** 2 / 8 < 1] = 3
    ids[10:13, 1:4] = [[0, 4, 4], [4, 0, 4], [4, 4, 4]]
    with pytest.warns(UserWarning, match=r"overlaps|no annotation.*b\.png"):
        data = load_folder(folder, instances=True)
    assert_array_equal(data.masks[0], ids)
    assert_array_equal(data.labels[0], ids.clip(max=2))
    assert data.label_format.class_names == {0: "background", 1: "leaf", 2: "bud"}
    assert (data.masks[1] == -1).all()


@pytest.mark.parametrize("kept", [0.1, 0.6, 0.9])
@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".shp", ".roi", ".zip", ".xml"])
def test_a_file_that_is_cut_short_is_named(tmp_path, suffix, kept):
    geotiff(tmp_path / "a.tif")
    path = tmp_path / f"a{suffix}"
    if suffix == ".xml":
        path.write_text(CVAT)
    elif suffix in (".roi", ".zip"):
        roifile.roiwrite(path, through(np.tile(CIRCLE, (20, 1))))
    else:
        parcels(path, UTM)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=rf"Cannot read .*a\{suffix}"):
        load_folder(tmp_path, instances=True)


@pytest.mark.parametrize("line", ["0 0.1 0.2 0.3", "0 0.1 0.1 5 5 9 0", "0 0.1 0.2 x 0.1 0.3 0.3"])
def test_a_bad_yolo_line_is_named(folder, line):
    (folder / "a.txt").write_text(f"0 0.1 0.1 0.5 0.1 0.5 0.5\n{line}")
    with pytest.raises(ValueError, match=r"a\.txt: line 2"):
        load_folder(folder)


@pytest.mark.parametrize("suffix", [".geojson", ".json", ".txt", ".roi"])
def test_a_missing_library_is_named(folder, monkeypatch, suffix):
    path = folder / f"a{suffix}"
    if suffix.endswith("json"):
        geojson(path, [feature(box(0, 0, 2, 2))])
    else:
        path.write_bytes(roi("RECT").tobytes() if suffix == ".roi" else b"0 0.1 0.1 0.5 0.1 0 1")
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(ImportError, match=r"pip install.*rasterio"):
        load_folder(folder)


def test_yolo_polygons_fit_an_array_whose_channels_are_not_declared(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((*SHAPE, 3), "u1"))
    (tmp_path / "a.txt").write_text("0 0.1 0.1 0.5 0.1 0.5 0.5 0.1 0.5")
    assert_array_equal(load_folder(tmp_path).masks[0], within(3, 2, 15, 10))
