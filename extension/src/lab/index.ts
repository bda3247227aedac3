/** The JupyterLab extension. */

import { filesPlugin } from './files';
import { outputsPlugin } from './outputs';
import { runsPlugin } from './runs/plugin';
import { starterPlugin } from './starter';

import './lab.css';

export default [filesPlugin, runsPlugin, outputsPlugin, starterPlugin];
