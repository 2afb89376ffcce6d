//! Fuzzes [`kindred_fuzz::segment`].

#![cfg_attr(fuzzing, no_main)]

kindred_fuzz::target!(segment);
