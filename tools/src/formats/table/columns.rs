//! Matches the flags to a table's columns, and gives each column its name.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, bail, ensure};

use super::formulas;
use crate::formats::json::KEY;
use crate::formats::key_rule::find_name;
use crate::formats::{FieldOptions, KeyRule, Type};
use crate::streams::output::{listed, quoted_start};

const INDEX: &str = "index";

pub struct Column {
    /// The property's name. It is empty if the header has none.
    pub name: String,
    /// The header's name for it, if that differs.
    pub other_name: Option<String>,
    pub declared: Option<Type>,
    pub is_stored: bool,
}

pub struct Columns {
    pub all: Vec<Column>,
    /// The column with whole written keys. An export has one, and guards its text against formulas.
    pub written_key: Option<usize>,
    pub key: Vec<usize>,
    pub parent: Option<usize>,
}

impl Columns {
    /// A name that differs only in letter case from one in `stored_names`, or failing that in a flag,
    /// takes that spelling, so that files saved in different ways fill the same properties.
    pub fn new(
        header: &[String],
        options: &FieldOptions,
        rule: &KeyRule,
        stored_names: &[String],
    ) -> Result<Self> {
        let is_renamed = options.rename.iter().any(|(column, _)| column == KEY);
        let written_key = find_name(header, KEY)?.filter(|_| !is_renamed);
        let unguarded = |name: &String| {
            if written_key.is_some() { formulas::unguard(name).into() } else { name.clone() }
        };
        let header: Vec<String> = header.iter().map(unguarded).collect();
        ensure!(
            !header.iter().any(|name| name.contains('\0')),
            "the names have zero bytes in them; if the file is UTF-16, give --encoding utf-16le"
        );
        let mut names = header.clone();
        // pandas and R write their row labels under no name.
        if header[0].is_empty() && find_name(&header, INDEX)?.is_none() {
            names[0] = INDEX.into();
        }
        for (column, name) in &options.rename {
            names[locate(&header, column, "--rename")?] = name.clone();
        }

        let chosen = names.clone();
        let mut find = |wanted: &str, flag| {
            let position = locate(&chosen, wanted, flag)
                .or_else(|error| locate(&header, wanted, flag).or(Err(error)))?;
            if chosen[position].to_lowercase() == wanted.to_lowercase() {
                names[position] = wanted.to_owned();
            }
            anyhow::Ok(position)
        };
        let key = rule
            .key_names(&chosen)
            .into_iter()
            .map(|wanted| find(wanted, "--key"))
            .collect::<Result<_>>()?;
        let parent = rule.parent.as_deref().map(|wanted| find(wanted, "--parent")).transpose()?;
        let types =
            options.types.iter().map(|(wanted, declared)| Ok((find(wanted, "--type")?, *declared)));
        let types: HashMap<usize, Type> = types.collect::<Result<_>>()?;
        let skipped = options
            .skip
            .iter()
            .map(|wanted| find(wanted, "--skip"))
            .collect::<Result<BTreeSet<_>>>()?;
        adopt_spellings(&mut names, stored_names);

        let all =
            names.into_iter().zip(header).enumerate().map(|(position, (name, in_header))| Column {
                other_name: (in_header != name && !in_header.is_empty()).then_some(in_header),
                is_stored: !skipped.contains(&position) && Some(position) != written_key,
                declared: types.get(&position).copied(),
                name,
            });
        let columns = Self { all: all.collect(), written_key, key, parent };
        columns.check_distinct().map(|()| columns)
    }

    fn check_distinct(&self) -> Result<()> {
        let mut positions = HashMap::new();
        for (position, column) in
            (1..).zip(&self.all).filter(|(_, column)| column.is_stored && !column.name.is_empty())
        {
            if let Some(earlier) = positions.insert(&column.name, position) {
                bail!(
                    "the name {} is repeated, in columns {earlier} and {position}; give --rename {position}=NAME or --skip {position}",
                    quoted_start(&column.name)
                );
            }
        }
        Ok(())
    }

    /// Whether anything is read from the column.
    pub fn is_used(&self, position: usize) -> bool {
        self.all[position].is_stored
            || self.key.contains(&position)
            || self.parent == Some(position)
    }
}

fn locate(names: &[String], wanted: &str, flag: &str) -> Result<usize> {
    let by_position =
        || wanted.parse::<usize>().ok()?.checked_sub(1).filter(|&position| position < names.len());
    let Some(position) = find_name(names, wanted.trim())?.or_else(by_position) else {
        bail!(
            "there is no column {} for {flag}, only {}; if this line is not the header, give --header-line",
            quoted_start(wanted),
            listed(names)
        )
    };
    let is_repeated = names.iter().filter(|name| *name == wanted).count() > 1;
    ensure!(
        !is_repeated,
        "the name {} is repeated, so give {flag} a column's position",
        quoted_start(wanted)
    );
    Ok(position)
}

/// Names that differ from each other only in case, on either side, are left alone.
fn adopt_spellings(names: &mut [String], stored_names: &[String]) {
    let by_folded = |names: &[String]| {
        let mut positions = HashMap::<String, Vec<usize>>::new();
        names
            .iter()
            .enumerate()
            .for_each(|(at, name)| positions.entry(name.to_lowercase()).or_default().push(at));
        positions
    };
    let stored = by_folded(stored_names);
    for (folded, own) in by_folded(names) {
        if let ([own], Some([stored])) = (&own[..], stored.get(&folded).map(Vec::as_slice)) {
            names[*own] = stored_names[*stored].clone();
        }
    }
}
