//! Fuzzes [`kindred_fuzz::guest`].

#![cfg_attr(fuzzing, no_main)]

kindred_fuzz::target!(guest);
