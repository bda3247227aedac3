/** The JupyterLab extension. */

import { cellsPlugin } from './cells';
import { filesPlugin } from './files';
import { outputsPlugin } from './outputs';
import { runsPlugin } from './runs/plugin';
import { starterPlugin } from './starter';

import './lab.css';

export default [cellsPlugin, filesPlugin, runsPlugin, outputsPlugin, starterPlugin];
