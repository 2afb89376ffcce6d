//! Fuzzes [`kindred_fuzz::text_file`].

#![cfg_attr(fuzzing, no_main)]

kindred_fuzz::target!(text_file);
