//! Writes the values of `--set` into a config's text, and leaves the rest of it as it is.

use anyhow::{Context, ensure};
use toml_edit::{DocumentMut, Item, TableLike, Value};

use super::Config;
use super::document::{SINGLE, split_override};
use super::section::to_toml;

impl Config {
    /// A file that gives this config with no override. It keeps the comments and the layout.
    pub(crate) fn to_file(&self) -> anyhow::Result<String> {
        let mut document: DocumentMut = self.text.toml.parse()?;
        for (stage, key, value) in self.text.overrides.iter().filter_map(|it| split_override(it)) {
            let table = table_named(&mut document, stage)
                .with_context(|| format!("no table is named `{stage}`"))?;
            set(table, key, to_toml(&value).to_string().parse()?);
        }
        let mut toml = document.to_string();
        // The editor writes every line end as LF.
        if self.text.toml.contains("\r\n") {
            toml = toml.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        let is_faithful = Config::parse(&self.text.name, &toml)
            .is_ok_and(|written| written.effective == self.effective);
        ensure!(is_faithful, "the edited text would not give the same config");
        Ok(toml)
    }
}

fn table_named<'a>(document: &'a mut DocumentMut, name: &str) -> Option<&'a mut dyn TableLike> {
    if SINGLE.contains(&name) {
        return document.entry(name).or_insert(toml_edit::table()).as_table_like_mut();
    }
    let sections = document.iter_mut().filter(|(kind, _)| kind.get() != "test");
    let mut tables = sections.flat_map(|(_, item)| tables_in(item));
    tables.find(|table| table.get("name").and_then(Item::as_str) == Some(name))
}

fn tables_in(item: &mut Item) -> Vec<&mut dyn TableLike> {
    match item {
        Item::ArrayOfTables(tables) => tables.iter_mut().map(|it| it as _).collect(),
        Item::Value(Value::Array(items)) => {
            items.iter_mut().filter_map(|it| Some(it.as_inline_table_mut()? as _)).collect()
        }
        _ => Vec::new(),
    }
}

fn set(table: &mut dyn TableLike, key: &str, mut value: Value) {
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => drop(table.insert(key, value.into())),
    }
}

#[cfg(test)]
mod tests {
    use crate::config::tests::check;

    fn edited(toml: &str, overrides: &[&str]) -> String {
        check(toml, overrides).unwrap().to_file().unwrap()
    }

    #[test]
    fn only_the_values_change_whatever_the_line_ends() {
        let before = "# Ours.\n[[detector]]  # why\nname = 'busy'\n# Too low?\nthreshold   = 0.7 # it was 0.6\ntype = 'too_high_cpu'\n\n# The end.\n";
        for end in ["\n", "\r\n"] {
            let before = before.replace('\n', end);
            assert_eq!(edited(&before, &["busy.threshold=0.85"]), before.replace("0.7", "0.85"));
        }
    }

    #[test]
    fn a_key_or_a_section_that_was_left_to_its_default_is_added() {
        let before = "detector = [{ name = 'busy', type = 'too_high_cpu' }] # inline\n";
        let after = edited(before, &["busy.threshold=0.5", "guard.window=2m"]);
        assert!(after.contains("threshold = 0.5 }] # inline\n"), "{after}");
        assert!(after.ends_with("[guard]\nwindow = \"2m\"\n"), "{after}");
    }
}
