-- The stand-in keeps its appointments in the cluster's config, so its stateboard has nothing to do.
return { cfg = function() end }
