//! Fuzzes [`kindred_fuzz::managed_export`].

#![cfg_attr(fuzzing, no_main)]

kindred_fuzz::target!(managed_export);
