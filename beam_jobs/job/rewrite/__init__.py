"""Makes new shards of stored records, as a Beam pipeline on any runner. It opens no source file.

`removal` takes samples out, for `delete` and `--drop-gone`, and `merge` cuts shards anew, for `compact`.
Both list tasks on the launcher, and workers carry them out with a `Copier`.
"""
