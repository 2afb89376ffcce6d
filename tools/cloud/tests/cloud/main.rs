//! `KINDRED_TEST_EMULATOR=HOST:PORT` adds Google's emulator to the places, as tools/tests/google/check_cloud.py does.

mod agreement;
mod conformance;
mod faults;
mod fixtures;
mod migration;
mod proxy;
mod refusals;
