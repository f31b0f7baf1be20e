# detectron2 is not on PyPI. After creating this environment, install the toolkit into it: pip install .
# For a GPU, drop the build string after detectron2.
name: smarthome-detectron2
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=*=cpu*
  - pip
  - setuptools<81  # detectron2's model zoo imports pkg_resources
